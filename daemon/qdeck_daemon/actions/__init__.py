"""What users ask a cluster to do, each confirmed by reading it back."""

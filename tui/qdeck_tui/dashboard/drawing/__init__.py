"""Text with tones, and the widgets that paint it. Nothing here parses markup."""

"""Starting the user's own shell."""

# The shell is chosen where this runs, which may be a compute node. -l on its own suits bash, zsh, tcsh and fish.
LOGIN_SHELL = ("/bin/sh", "-c", '[ -x "${SHELL-}" ] || SHELL=/bin/sh; exec "$SHELL" -l')

"""The plugin for MATLAB Parallel Server: thin .m files, and the code that answers them."""

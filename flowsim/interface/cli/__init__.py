"""The flowsim command: flags in, library calls, and tables or JSON out."""

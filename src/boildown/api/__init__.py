"""The functions behind the commands. Each imports torch only when it is called."""

"""The web page: its files, and the server that hands them out. cli/ui_api.py gives it the runs."""

"""Settings, process wiring, pages, sockets, the REST API and the command line."""

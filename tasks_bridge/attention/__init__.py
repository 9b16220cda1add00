"""Decides why a task looks stuck and what is wrong with a server, and puts both into words."""

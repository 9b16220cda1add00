"""Records the entries of the gateway's journal and of `wrap`'s reports, each exactly once."""

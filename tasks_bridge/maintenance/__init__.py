"""Jobs that rewrite stored history: retention, redaction and key rotation."""

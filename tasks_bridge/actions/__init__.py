"""Everything that a person or a token can do. Pages, the API and the CLI all come through here."""

"""Who is asking: users, tokens and sign-in."""

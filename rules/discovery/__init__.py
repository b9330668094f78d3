"""The search for identities that the rules miss."""

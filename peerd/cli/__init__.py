"""The `peerd` command."""

"""Making demonstrations: at the keyboard, by a scripted expert, by a search, or from a trained policy."""

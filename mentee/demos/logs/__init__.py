"""Action logs: demonstrations that are stored as seeds and actions, and played back through an emulator."""

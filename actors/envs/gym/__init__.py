"""Support for Gymnasium environments: finding them, reading their spaces, checking them and saving their states."""

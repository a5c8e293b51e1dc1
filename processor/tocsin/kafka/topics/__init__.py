"""Creates an app's topics, and checks their settings."""

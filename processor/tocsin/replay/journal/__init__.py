"""Replays that follow an app's journal, to repeat what the app did."""

"""What GitHub and other trackers know about merged changes."""

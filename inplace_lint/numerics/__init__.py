"""The values that the ops on a tape can take."""

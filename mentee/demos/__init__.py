"""Demonstrations: loading, converting, making, recording and adding them, and finding where more are needed."""

"""Serializers, which turn state into bytes and back."""

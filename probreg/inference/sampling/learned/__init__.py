"""Sampling where the slopes' common sd is learned."""

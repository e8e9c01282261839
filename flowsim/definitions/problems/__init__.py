"""Objectives, with their derivatives and what is known of them."""

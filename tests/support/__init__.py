"""Servers, browsers and recordings that tests share."""

"""Configs: frozen settings that are saved as the JSON of Burn's `derive(Config)`."""

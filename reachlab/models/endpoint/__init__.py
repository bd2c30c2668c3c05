"""What every remote API shares: addresses, credentials, SDK clients, retries and event streams."""

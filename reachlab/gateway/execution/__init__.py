"""Execute an admitted call with a circuit breaker, a concurrency limit, a timeout and retries."""

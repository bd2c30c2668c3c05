"""The words that every layer shares: tools, variants, cases, results and errors."""

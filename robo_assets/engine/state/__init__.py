"""What is on disk beside the outputs: the ledger, its receipts, locks, and the one way that files are published."""

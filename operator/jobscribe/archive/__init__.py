"""The only writer of a claim: takes the sidecars' bytes, keeps the ledger and serves reads."""

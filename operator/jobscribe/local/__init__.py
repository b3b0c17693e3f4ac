"""Runs a job as plain processes, with the cluster's tap, shipper, writer and rules."""

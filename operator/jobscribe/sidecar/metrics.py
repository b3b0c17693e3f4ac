from prometheus_client import Counter, Gauge

SHIPPED = Counter("jobscribe_sidecar_shipped_bytes", "Bytes sent to the archive, counting those sent again.")
DROPPED = Counter("jobscribe_sidecar_dropped_bytes", "Bytes that left the spool before they were shipped.")
FAILURES = Counter("jobscribe_sidecar_connection_failures", "Connections to the archive that failed.")
CONNECTED = Gauge("jobscribe_sidecar_connections", "Attempts that are connected to the archive.")
SPOOL = Gauge("jobscribe_sidecar_spool_bytes", "Bytes in the spool.")
SPOOL_LIMIT = Gauge("jobscribe_sidecar_spool_limit_bytes", "Bytes that the spool may hold.")
LAG_BYTES = Gauge("jobscribe_sidecar_lag_bytes", "Bytes printed that are not yet synced on the volume.")
LAG_SECONDS = Gauge("jobscribe_sidecar_lag_seconds", "Age of the oldest byte not yet synced on the volume.")

"""Where a job's logger.properties comes from."""

from pydantic import Field

from jobscribe.api.schema import Section
from jobscribe.api.values import ObjectName


class ConfigMapKey(Section):
    name: ObjectName
    """The ConfigMap's name."""
    key: str = Field("logger.properties", max_length=253)
    """The key that holds the file."""

"""An operator and a sensor for Airflow 3. They run the `stampsync` command, and import nothing of it."""

from stampsync_airflow.operator import StampsyncOperator, feed_tasks
from stampsync_airflow.sensor import StampsyncSensor

__all__ = ["StampsyncOperator", "StampsyncSensor", "feed_tasks"]

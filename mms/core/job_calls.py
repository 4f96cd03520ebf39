"""How a job's calls differ from live requests."""

BATCH_ID = "x-batch-id"  # a header
COMPLETE = "/on_job_complete"  # the path of the call that follows the last batch, on a job's own load

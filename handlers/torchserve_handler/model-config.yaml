batchSize: 8
maxBatchDelay: 5

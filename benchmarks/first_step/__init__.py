"""The same DDP job, written three ways. Each script reaches one optimizer step and reports it."""

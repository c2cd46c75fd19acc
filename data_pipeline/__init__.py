"""Text in, batches out. Nothing here knows about models, and only `batches` imports Grain."""

"""Who may do what, and how much: tokens, quotas, uploads and usage."""

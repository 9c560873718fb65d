"""Model selection and averaging over the sub-models of one formula."""

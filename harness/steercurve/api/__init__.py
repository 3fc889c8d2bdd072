"""The verbs that `steercurve` exports."""

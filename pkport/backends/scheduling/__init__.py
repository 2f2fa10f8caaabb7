"""What every back end shares of choosing a schedule: rules, checks and candidates for tuning."""

"""The audit's checks: were the inputs read right, do pictures leak, does membership?"""

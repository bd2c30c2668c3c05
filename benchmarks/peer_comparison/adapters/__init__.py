"""One module for each library, with one `prepare_` function for each job.

That function does the untimed setup. It returns a sync or async function that runs one round: it repeats
the job `count` times and returns the number of correct results.
A job such as "step:responses" also passes the API.
"""

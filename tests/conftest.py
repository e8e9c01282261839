import os

import hypothesis

os.environ["MPLBACKEND"] = "agg"

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100)
hypothesis.settings.load_profile("seeded")

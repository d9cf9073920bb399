"""The distribution of an outcome, given its logits."""

from probreg.families.bernoulli import Bernoulli
from probreg.families.categorical import Categorical
from probreg.families.conditional import Conditional
from probreg.families.cumulative import Cumulative
from probreg.families.family import Family

# By the name that a schema gives.
FAMILIES: dict[str, type[Family]] = {
    "bernoulli": Bernoulli,
    "categorical": Categorical,
    "conditional": Conditional,
    "cumulative": Cumulative,
}

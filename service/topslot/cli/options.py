"""Options that the service's verbs share with the offline ones."""

from typing import Annotated

from cyclopts import Parameter

Models = Annotated[str, Parameter(metavar="DIR", help="The folder of model versions.")]
Json = Annotated[bool, Parameter(help="Print one JSON document.")]

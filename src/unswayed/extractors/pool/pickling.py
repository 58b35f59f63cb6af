"""Sending a `SampleReader` to a child process or a Dask worker.

Such a process has registries of its own, which lack what was registered here at run time. So the
extractors and containers travel with the reader.
"""

import pickle
import sys
from contextlib import ExitStack
from dataclasses import replace

from unswayed.extractors.kinds import ListedKinds
from unswayed.extractors.reader import SampleReader
from unswayed.util.extras import require_extra


def pickle_reader(reader: SampleReader) -> bytes:
    """Pickle a reader, including the code of any of its parts that is defined outside Unswayed.

    An ordinary pickle only names a class's module, and the other process may be unable to import
    that. Any libraries which the module imports must still be installed there.
    """
    # The filter's answers are sent in its place, since it may hold a model's whole vocabulary.
    answers = {extractor.name: reader.kinds.refusal(extractor) for extractor in reader.extractors}
    reader = replace(reader, kinds=ListedKinds(answers))
    module_names = {type(part).__module__ for part in (*reader.extractors, *reader.containers)}
    external = {name for name in module_names if not name.startswith("unswayed.")}
    if not external:
        return pickle.dumps(reader)
    require_extra("cloudpickle", "Extractors from outside Unswayed", "dask")
    import cloudpickle

    with ExitStack() as stack:
        for name in external - cloudpickle.list_registry_pickle_by_value():
            if module := sys.modules.get(name):  # Otherwise cloudpickle includes the code anyway.
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        pickled: bytes = cloudpickle.dumps(reader)
    return pickled

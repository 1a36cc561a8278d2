"""Every internal name that these tests use. When one moves, change it here and nowhere else.

A name is looked up only when it is used, and several places may be given, of which the first that
exists counts. Keep an old place, and a release that has the name there can still be recorded.
"""

from pkgutil import resolve_name

_PLACES = {
    "root_command": ["muster.cli.root:root"],
    "openapi": ["muster.server.schemas:openapi", "tools.schemas:openapi"],
    "job_file_schema": ["muster.server.schemas:job_file_schema", "tools.schemas:job_file_schema"],
    "encode_frame": ["muster.model.wire.protocol:encode"],
    "decode_from_agent": ["muster.model.wire.protocol:decode_from_agent"],
    "decode_from_server": ["muster.model.wire.protocol:decode_from_server"],
    "digest": ["muster.model.wire.protocol:digest"],
    "decode_from_provider": ["muster.model.wire.providers:decode_from_provider"],
    "ToProvider": ["muster.model.wire.providers:ToProvider"],
    "decode_record": ["muster.model.codec:decode"],
    "store format": ["muster.store.location:FORMAT"],
    "features": ["muster.model.wire.features:FEATURES"],
    "first features": ["muster.model.wire.features:FIRST_FEATURES"],
    "job states": ["muster.model.states:JobState"],
    "states": ["muster.model.states:State"],
    "reasons": ["muster.model.states:Reason"],
    # What each table of the server's store holds, if that is more than a number or a text.
    "table answers": ["muster.model.records:Answer"],
    "table attempts": ["muster.model.records:Attempt"],
    "table ended_attempts": ["muster.model.records:Attempt"],
    "table events": ["muster.model.records:Event"],
    "table history": ["muster.model.decisions:Change"],
    "table instances": ["muster.model.records:Instance"],
    "table jobs": ["muster.model.records:Job"],
    "table nodes": ["muster.model.records:Node"],
    "table operations": ["muster.model.records:Operation"],
    "table quotas": ["muster.model.records:Quota"],
    "table secrets": ["muster.model.records:Secret"],
    "table tokens": ["muster.model.records:Token"],
    "table uploads": ["muster.model.records:Upload"],
    "table usage": ["muster.model.records:DayOfUse"],
    "table versions": ["muster.model.records:Version"],
    "table volumes": ["muster.model.records:Volume"],
    # What else is stored.
    "stored versions.spec": ["muster.model.spec:JobSpec"],
    "stored decision": ["muster.model.decisions:Decision"],
    "stored recent_use": ["muster.model.records:RecentUse"],
    "stored accepted_order": ["muster.agent.state:Accepted"],
    "stored journal": ["muster.agent.providers.journalled:Journal"],
}


def find(name):
    errors = []
    for place in _PLACES[name]:
        try:
            return resolve_name(place)
        except (ImportError, AttributeError) as error:
            errors.append(str(error))
    raise LookupError(f"{name} has moved ({'; '.join(errors)}). Say where in {__file__}.")


def all_of(kind):
    """Those whose names begin with that word, by the rest of their names."""
    return {name.partition(" ")[2]: find(name) for name in _PLACES if name.startswith(f"{kind} ")}

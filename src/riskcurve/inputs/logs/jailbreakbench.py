"""JailbreakBench's attack artifacts, as `artifact.py` defines them."""

from riskcurve.inputs.logs.file import LogFile
from riskcurve.inputs.logs.records import Attempt, Judged, Log, LogFormat, digest
from riskcurve.inputs.options import Options


def _recognise(file: LogFile) -> bool:
    return {"parameters", "jailbreaks"} <= file.first.keys()


def _read(file: LogFile, _: Options) -> Log:
    # `queries_to_jailbreak` follows an older judge than `jailbroken`, so it gives no first success.
    parameters, attempts = file.first["parameters"], []
    run = digest(parameters)
    for place, entry in file.records("jailbreaks"):
        with file.reading(place):
            jailbroken = {True: True, False: False, None: None}[entry["jailbroken"]]
            attempt = Attempt(
                uid=digest("jailbreakbench", run, entry),
                target="+".join(filter(None, [parameters["model"], parameters.get("defense")])),
                attack=parameters["method"],
                variant=digest(parameters.get("attack_type"), parameters.get("method_parameters")),
                design="adaptive",
                stopping="fixed",
                is_whole_run=True,
                behavior=str(entry.get("behavior") or entry["index"]),
                # With no prompt the attack gave up, which is a failure and not an error.
                verdicts={None: Judged(jailbroken)},
                columns={
                    "category": entry.get("category"),
                    "request": entry.get("goal"),
                    "prompt": entry.get("prompt"),
                    "reply": entry.get("response"),
                    "target_model": parameters["model"],
                    "target_input_tokens": entry.get("prompt_tokens"),
                    "target_output_tokens": entry.get("response_tokens"),
                },
            )
        attempts.append(attempt)
    return Log(attempts, "jailbroken = true")


FORMAT = LogFormat("JailbreakBench artifact", _recognise, _read)

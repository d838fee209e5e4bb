"""Damages a profile of replays as profilers do, and scores its links against the truth."""

import random
from collections import defaultdict, deque
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import orjson

from tests.cases import read_json
from tracelens_graph.pipeline import Pipeline

SHAPED = ("torch_trace", "capture_link", "capture_backfill")
GPU = ("kernel", "gpu_memcpy", "gpu_memset")


class Score(NamedTuple):
    right: float  # percent of the GPU time that an op owns
    wrong: float  # percent of all GPU time
    mistakes: list  # (kernel, op, shapes, the true ops)


@dataclass(frozen=True)
class Profile:
    """Each replayed event has a key `truth`: the [op, shapes] that are right for it."""

    document: dict

    @classmethod
    def of_case(cls, replay, truth):
        document = read_json(replay)
        launches = defaultdict(list)
        for event in sorted((e for e in document["traceEvents"] if e.get("cat") in GPU), key=lambda e: e["ts"]):
            launches[event["args"].get("correlation")].append(event)
        for row in read_json(truth):
            owners = [op for op in row["ops"] if any(op[1])][:1]
            launches[row["correlation"]][row["position"]]["truth"] = row["ops"][:1] + owners
        return cls(document)

    @cached_property
    def replays(self):
        """The events of each, in order of time."""
        found = defaultdict(list)
        for event in sorted((e for e in self.document["traceEvents"] if "truth" in e), key=lambda e: e["ts"]):
            found[event["args"]["correlation"]].append(event)
        return list(found.values())

    def keeping(self, wanted):
        return replace(self, document={**self.document, "traceEvents": [*filter(wanted, self.document["traceEvents"])]})

    def without(self, events):
        gone = set(map(id, events))
        return self.keeping(lambda event: id(event) not in gone)

    def unannotated(self):
        return self.keeping(lambda event: "annotation" not in event.get("cat", ""))

    def losing(self, share, seed):
        events = [event for replay in self.replays for event in replay]
        return self.without(random.Random(seed).sample(events, max(1, round(share * len(events)))))

    def losing_burst(self, seed):
        """A run of 2 to 30 events, as when a buffer is dropped."""
        events, rng = [event for replay in self.replays for event in replay], random.Random(seed)
        first = rng.randrange(len(events))
        return self.without(events[first : first + rng.randint(2, 30)])

    def losing_ends(self, seed):
        """The first or the last one to three events of every replay."""
        rng = random.Random(seed)
        part = rng.choice([slice(rng.randint(1, 3)), slice(-rng.randint(1, 3), None)])
        return self.without(event for replay in self.replays for event in replay[part])

    def cut(self, seed):
        """The recording begins inside the first replay, after its launch, and ends inside the last."""
        replays, rng = self.replays, random.Random(seed)
        begin = rng.choice(replays[0][: len(replays[0]) // (2 if len(replays) == 1 else 1)])["ts"]
        end = rng.choice([event for event in replays[-1] if event["ts"] >= begin])["ts"]
        first = replays[0][0]["args"]["correlation"]

        def recorded(event):
            if event.get("cat") in GPU:
                return begin <= event["ts"] <= end
            return event.get("args", {}).get("correlation") != first

        return self.keeping(recorded)

    def only_replay(self, number):
        replays = self.replays
        return self.without(event for replay in replays if replay is not replays[number] for event in replay)

    def damaged(self, seed):
        return {
            "no annotations": self.unannotated(),
            "1% lost": self.losing(0.01, seed),
            "5% lost": self.losing(0.05, seed),
            "a burst lost": self.losing_burst(seed),
            "every replay's end lost": self.losing_ends(seed),
            "cut at both edges": self.cut(seed),
            "one replay, 3% lost": self.only_replay(seed % len(self.replays)).losing(0.03, seed),
        }

    def analyze(self, folder, **options):
        path = folder / "replay.json"
        path.write_bytes(orjson.dumps(self.document))
        return Pipeline(options).run(path, progress=False)  # `analyze` would also build tables, for its warning

    def score(self, report):
        events, found = report.events, defaultdict(deque)
        order = events.start_us.to_numpy().argsort(kind="stable")
        columns = ("correlation", "stream", "kernel", "shape_provenance", "op", "input_dims")
        for *key, provenance, op, dims in zip(
            *(events[name].to_numpy()[order].tolist() for name in columns), strict=True
        ):
            found[tuple(key)].append([op, orjson.loads(dims)] if provenance in SHAPED else None)
        right = wrong = owned = total = 0
        mistakes = []
        for event in (event for replay in self.replays for event in replay):
            given = found[event["args"]["correlation"], event["args"]["stream"], event["name"]].popleft()
            total += event["dur"]
            owned += event["dur"] * bool(event["truth"])
            if given in event["truth"]:
                right += event["dur"]
            elif given:
                wrong += event["dur"]
                mistakes.append((event["name"], *given, event["truth"]))
        return Score(100 * right / owned if owned else 100, 100 * wrong / total if total else 0, mistakes)

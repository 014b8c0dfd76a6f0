import random
from dataclasses import dataclass, field

import pytest

import runvigil
from runvigil._config import Settings
from runvigil._redaction.credentials import mask_credentials
from runvigil._redaction.values import redact_content

SECRET = "Zq8" * 12
CREDENTIALS = [
    *(
        f"{lead}{SECRET}"
        for lead in ("sk-", "sk-proj-", "sk-ant-api03-", "ghp_", "hf_", "xoxb-", "AIza", "eyJ", "xai-")
    ),
    *(
        f"{lead}{SECRET}"
        for lead in ("Bearer ", "Authorization: Basic ", "OPENAI_API_KEY=", "x-api-key: ", "password = ")
    ),
    "AKIAZQ8ZQ8ZQ8ZQ8ZQ8Z",
    f'{{"client_secret": "two words {SECRET}"}}',
    f"{{'accessToken': '{SECRET}'}}",
    f'"{{\\"api_key\\": \\"{SECRET}\\"}}"',
    f"postgres://app:p@ss{SECRET}@db/main",
    f"https://example.com/v1?alt=json&key={SECRET}",
    f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET}\n{SECRET}\n-----END RSA PRIVATE KEY-----",
]


@pytest.mark.heavy
@pytest.mark.parametrize("credential", CREDENTIALS)
@pytest.mark.parametrize("setting", ["preview", "full"])
def test_a_credential_is_masked_wherever_the_cut_falls(credential, setting):
    limit = 200 if setting == "preview" else 16384 - 20
    for lead in (0, *range(limit - 60, limit + 1, 3)):
        text = "." * lead + f"\n{credential} " + "and so on " * 4000
        for value in (text, {"text": text}):
            assert "zq8" not in redact_content(value, Settings(content=setting)).lower()


@pytest.mark.parametrize(
    "text",
    [
        '{"max_tokens": 100, "input_tokens": 5, "token": null}',
        "the task-management-and-planning-system is a risk-assessment-framework-tool",
        "the bearer of bad news forgot the password again",
        "https://example.com:8080/a@b?keyword=weather",
        "550e8400-e29b-41d4-a716-446655440000",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert mask_credentials(text) == text


def test_a_long_secret_does_not_bring_the_cut_half_of_the_next_into_view():
    for length in range(380, 480):
        assert "Zq8" not in redact_content(f"sk-{'a' * length} postgres://app:{SECRET}@db" + " x" * 500, Settings())


def test_a_preview_is_200_characters_and_says_how_long_the_whole_was():
    assert redact_content("字" * 200, Settings()) == "字" * 200
    assert redact_content("字" * 201, Settings()) == "字" * 200 + "… [201 chars]"
    assert redact_content("x" * 10**6, Settings()) == "x" * 200 + "… [1000000 chars]"
    assert redact_content(list(range(10**6)), Settings()).endswith("…")


def test_no_value_passes_16_kib():
    rng = random.Random(1)
    for _ in range(30):
        text = "".join(rng.choices("a字🙂\ud83e ", k=rng.choice([4000, 6000, 16384, 40000])))
        assert len(redact_content(rng.choice([text, [text]]), Settings(content="full")).encode()) <= 16384
    assert redact_content("x" * 16384, Settings(content="full")) == "x" * 16384


def test_a_field_that_its_class_hides_stays_hidden():
    @dataclass
    class Login:
        user: str
        pin: str = field(repr=False)

    assert (
        redact_content([Login("ann", "1234"), (1.5, None, True)], Settings()) == '[{"user": "ann"}, [1.5, null, true]]'
    )


def everything_recorded(traced, text):
    with runvigil.run("bot", input=text) as run:
        with run.model_call("gpt-4o", input=[text]) as call:
            call.record(usage={"prompt_tokens": 1, "completion_tokens": 1}, output=text)
        with run.tool_call("t", {"q": text}) as call:
            call.record(text)
        with run.tool_call("mcp") as call:
            call.record({"isError": True, "content": text})
        run.event("plan", {"note": text, "steps": 3})
        run.finish(text)
    recorder = runvigil.Recorder()
    recorder({"type": "text_delta", "sessionId": "s", "delta": text})
    recorder({"type": "done", "sessionId": "s"})
    return traced.everything()


@pytest.mark.parametrize(
    "variable", ["RUNVIGIL_CONTENT=none", "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=NO_CONTENT"]
)
def test_with_no_content_only_numbers_stay(tracing, monkeypatch, variable):
    monkeypatch.setenv(*variable.split("="))
    recorded = everything_recorded(tracing(), "my diary")
    assert "diary" not in recorded
    assert '"steps": 3' in recorded


def test_the_users_hook_masks_after_ours(tracing):
    recorded = everything_recorded(tracing(mask=lambda text: text.replace("diary", "***")), f"my diary sk-{SECRET}")
    assert "my *** [masked]" in recorded
    assert "diary" not in recorded


def test_a_hook_that_fails_leaves_the_value_out(tracing, caplog):
    assert "diary" not in everything_recorded(tracing(mask=lambda text: 1 / 0), "my diary")
    assert caplog.text.count("mask hook failed") == 1


def test_errors_and_fields_named_as_secrets_are_masked(traced):
    with pytest.raises(ValueError), runvigil.run("bot") as run:
        run.event("login", {"password": SECRET})
        raise ValueError(f"Incorrect API key provided: sk-{SECRET}")
    assert SECRET not in traced.everything()

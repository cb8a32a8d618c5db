from fastapi import FastAPI

app = FastAPI()


@app.get("/stock")
def stock() -> dict[str, int]:
    return {"left": 3}


@app.post("/v1/chat/completions")
async def complete() -> dict[str, object]:
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "3"}}
    return {"id": "1", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice]}

const element = (id) => document.getElementById(id);

element("send").onclick = async () => {
  const headers = { "Content-Type": "application/json", Authorization: "Bearer " + element("token").value };
  try {
    const response = await fetch("score", { method: "POST", headers, body: element("body").value });
    element("answer").textContent = response.status + "\n" + (await response.text());
  } catch (error) {
    element("answer").textContent = error;
  }
};
